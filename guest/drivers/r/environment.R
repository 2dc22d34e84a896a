# Applies a cell's own environment variables as a new process would, and undoes that afterwards.

READ_AT_START <- paste0(
  "^(R_(PROFILE|ENVIRON)(_USER)?|R_DEFAULT_PACKAGES|R_MAX_.*|R_[NV]SIZE|R_GC_MEM_GROW|R_HOME|",
  "R_ENABLE_JIT|R_PAPERSIZE|TMPDIR|(OMP|OPENBLAS|MKL)_NUM_THREADS)$"
)
# R takes these from the environment as it starts, and leaves LC_NUMERIC alone.
LOCALE_CATEGORIES <- c(
  "LC_CTYPE", "LC_COLLATE", "LC_TIME", "LC_MONETARY", "LC_MESSAGES", "LC_PAPER", "LC_MEASUREMENT"
)

# Sets the named variables, and removes those whose value is NA.
set_variables <- function(values) {
  Sys.unsetenv(names(values)[is.na(values)])
  if (!all(is.na(values))) do.call(Sys.setenv, as.list(values[!is.na(values)]))
}

set_locale <- function(locales) {
  for (at in seq_along(locales)) {
    if (suppressWarnings(Sys.setlocale(LOCALE_CATEGORIES[at], locales[at])) == "") {
      Sys.setlocale(LOCALE_CATEGORIES[at], "C")
    }
  }
}

# Takes NAME=VALUE entries, and returns a function that ends their effect.
apply_environment <- function(entries) {
  if (length(entries) == 0) return(function() NULL)
  Encoding(entries) <- "unknown"
  keys <- sub("=.*", "", entries, useBytes = TRUE)
  values <- structure(sub("^[^=]*=", "", entries, useBytes = TRUE), names = keys)
  outer <- Sys.getenv(keys, NA, names = TRUE)
  changed <- keys[is.na(outer) | outer != values]
  for (name in grep(READ_AT_START, changed, value = TRUE)) {
    warn(name, " is read only as R starts, so it applies to the cell's children alone")
  }
  set_variables(values)

  sets_locale <- any(grepl("^(LANG|LANGUAGE|LC_.*)$", changed))
  locales <- vapply(LOCALE_CATEGORIES, Sys.getlocale, "")
  if (sets_locale) {
    set_locale(character(length(locales)))
    bindtextdomain(NULL)
  }
  listed <- values[intersect(c("R_LIBS", "R_LIBS_USER", "R_LIBS_SITE"), changed)]
  before <- .libPaths()
  if (length(listed)) .libPaths(c(unlist(strsplit(listed, ":", fixed = TRUE)), before))
  added <- setdiff(.libPaths(), before)

  function() {
    set_variables(outer)
    if (sets_locale) {
      set_locale(locales)
      bindtextdomain(NULL)
    }
    if (length(added)) .libPaths(setdiff(.libPaths(), added))
  }
}
