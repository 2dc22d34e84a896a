# Answers the `save` and `restore` messages. docs/saved-state.md describes the format.

SIGNATURE <- charToRaw("sandhost-r 1\n")
# A save holds only what differs from this.
first <- NULL

note_first_state <- function() {
  first <<- list(
    environment = all_variables(), options = options(), search = search(), libraries = .libPaths(),
    locales = vapply(LOCALE_CATEGORIES, Sys.getlocale, "")
  )
}

all_variables <- function() {
  # Sys.getenv() fails on a value that is not valid text, unless any bytes are valid.
  locale <- Sys.getlocale("LC_CTYPE")
  on.exit(Sys.setlocale("LC_CTYPE", locale))
  Sys.setlocale("LC_CTYPE", "C")
  unclass(Sys.getenv())
}

# Sends a warning that names the variables, given as a list of reasons, which were not `verb`.
warn_of_left_out <- function(reasons, verb) {
  for (reason in unique(reasons)) {
    listed <- cut_text(paste0("'", names(reasons)[reasons == reason], "'", collapse = ", "), 3500)
    if (sum(reasons == reason) == 1) {
      warn("the variable ", listed, " was not ", verb, ": ", reason)
    } else {
      warn("the variables ", listed, " were not ", verb, ": ", sub("^it ", "each ", reason))
    }
  }
}

# Returns "connection" or "pointer" if the value holds one, which cannot outlive the process.
find_handle <- function(value) {
  found <- ""
  connections <- lapply(getAllConnections(), function(at) attr(getConnection(at), "conn_id"))
  # The second of these is in the definition of every S4 class.
  empty <- list(methods::new("externalptr"), methods:::.newExternalptr())
  # A data.table knows itself by a pair of pointers, which it makes again when it needs them.
  table_mark <- if (isNamespaceLoaded("data.table")) {
    list(attr(data.table::data.table(), ".internal.selfref"))
  }
  follows_mark <- FALSE
  is_in <- function(pointer, others) any(vapply(others, identical, NA, pointer))
  sink_file <- file(nullfile(), "wb", raw = TRUE)
  on.exit(close(sink_file))
  serialize(value, sink_file, xdr = FALSE, refhook = function(reference) {
    if (typeof(reference) != "externalptr") return(NULL)
    is_harmless <- follows_mark || is_in(reference, c(empty, table_mark))
    follows_mark <<- is_in(reference, table_mark)
    if (is_in(reference, connections)) found <<- "connection"
    if (found == "" && !is_harmless) found <<- "pointer"
    NULL
  })
  if (inherits(value, "connection")) "connection" else found
}

# Returns the global variables that can be saved, and warns of the others.
list_variables <- function() {
  reasons <- character()
  variables <- list()
  for (name in ls(globalenv(), all.names = TRUE)) {
    if (bindingIsActive(name, globalenv())) {
      reasons[name] <- "it is an active binding"
    } else {
      tryCatch(variables[name] <- mget(name, globalenv()), error = function(condition) {
        reasons[name] <<- conditionMessage(condition)
      })
    }
  }
  if (find_handle(variables) != "" || any(vapply(variables, inherits, NA, "connection"))) {
    handles <- vapply(variables, find_handle, "")
    reasons[names(handles)[handles == "connection"]] <- "it holds a connection"
    # A data frame's pointer is only an annex to its data, and S4's tables are rebuilt.
    is_whole <- vapply(variables, is.data.frame, NA) | startsWith(names(variables), ".__")
    for (name in names(handles)[handles == "pointer" & !is_whole]) {
      warn("the variable '", name, "' was saved without the native object that it points to")
    }
  }
  warn_of_left_out(reasons, "saved")
  variables[setdiff(names(variables), names(reasons))]
}

# Maps each changed variable to NA, or to the parts of its value around its first value. That comes
# from the config, and is not saved.
environment_changes <- function() {
  now <- all_variables()
  changes <- list()
  for (name in union(names(first$environment), names(now))) {
    old <- unname(first$environment[name])
    new <- unname(now[name])
    if (identical(old, new)) next
    is_cut <- !is.na(old) && !is.na(new) && nchar(old, "bytes") >= 8
    if (is_cut) new <- strsplit(paste0(new, old), old, fixed = TRUE, useBytes = TRUE)[[1]]
    changes[[name]] <- new
  }
  changes
}

# Options that hold code or an environment belong to their packages, which set them again.
option_changes <- function() {
  is_data <- function(value) is.atomic(value) || (is.list(value) && all(vapply(value, is_data, NA)))
  now <- options()
  is_changed <- mapply(Negate(identical), now, first$options[names(now)])
  Filter(is_data, now[is_changed])
}

save_state <- function(workspace) {
  variables <- list_variables()
  attached <- setdiff(search(), first$search)
  is_package <- startsWith(attached, "package:")
  locales <- vapply(LOCALE_CATEGORIES, Sys.getlocale, "")
  header <- list(
    folders = c(workspace, first$environment["HOME"]),
    folder = c(getwd(), workspace)[1],
    environment = environment_changes(),
    locales = locales[locales != first$locales],
    libraries = setdiff(.libPaths(), first$libraries),
    search = attached,
    namespaces = loadedNamespaces(),
    options = option_changes(),
    locked = Filter(function(name) bindingIsLocked(name, globalenv()), names(variables)),
    cells = cells
  )
  contents <- function(name) as.list(as.environment(name), all.names = TRUE)
  values <- list(variables = variables, attached = Map(contents, attached[!is_package]))
  for (bytes in c(list(SIGNATURE), lapply(list(header, values), serialize, NULL, xdr = FALSE))) {
    for (at in seq(1, length(bytes), MAX_TEXT)) {
      send_bytes("state", bytes[at:min(at + MAX_TEXT - 1, length(bytes))])
    }
  }
  has_devices <- any(!unlist(get(".Devices", baseenv())) %in% c("null device", ""))
  if (has_devices) warn("R's open graphics devices were not saved")
  if (sink.number() > 0) warn("R's sink() was not saved")
  send("saved", "0")
}

# Runs one step of a restore. A failure costs only that step.
attempt <- function(what, step) {
  tryCatch(suppressMessages(suppressWarnings(step)), error = function(condition) {
    warn(what, " was not restored: ", cut_text(conditionMessage(condition), 300))
  })
  send("busy")
}

restore_process <- function(header, workspace) {
  folders <- c(workspace, first$environment["HOME"])
  rebase <- function(path) {
    is_inside <- startsWith(paste0(path, "/"), paste0(header$folders, "/"))
    at <- which(nchar(header$folders) > 1 & is_inside)[1]
    if (is.na(at)) path else paste0(folders[at], substring(path, nchar(header$folders[at]) + 1))
  }
  rebase_list <- function(text) {
    if (!validUTF8(text)) return(text)
    paste(vapply(strsplit(paste0(text, ":"), ":", fixed = TRUE)[[1]], rebase, ""), collapse = ":")
  }
  set_variables(vapply(names(header$environment), function(name) {
    parts <- header$environment[[name]]
    if (anyNA(parts)) return(NA_character_)
    paste(vapply(parts, rebase_list, ""), collapse = Sys.getenv(name))
  }, ""))
  for (name in names(header$locales)) {
    attempt("R's locale", Sys.setlocale(name, header$locales[[name]]))
  }
  .libPaths(c(vapply(header$libraries, rebase, ""), .libPaths()))
  attempt("R's current folder", setwd(rebase(header$folder)))
}

restore_state <- function(workspace, is_fork) {
  send("started")
  chunks <- list()
  while (length(bytes <- receive()$body)) chunks[[length(chunks) + 1]] <- bytes
  state <- rawConnection(as.raw(unlist(chunks)))
  on.exit(close(state))
  rm(chunks)
  if (!identical(readBin(state, "raw", length(SIGNATURE)), SIGNATURE)) {
    stop("the saved state has an unknown format; upgrade sandhost")
  }
  header <- unserialize(state)
  restore_process(header, workspace)
  # A package's methods work only once its namespace is loaded, even if it is not attached.
  for (name in setdiff(header$namespaces, loadedNamespaces())) {
    attempt(paste0("the package '", name, "'"), loadNamespace(name))
  }
  values <- suppressWarnings(unserialize(state))
  for (name in rev(header$search)) {
    package <- sub("^package:", "", name)
    if (package == name) {
      attach(values$attached[[name]], name = name, warn.conflicts = FALSE)
    } else if (isNamespaceLoaded(package)) {
      attempt(paste0("the package '", package, "'"), library(package, character.only = TRUE))
    }
  }
  for (name in names(header$options)) {
    attempt(paste0("the option '", name, "'"), options(header$options[name]))
  }
  list2env(values$variables, globalenv())
  for (name in header$locked) lockBinding(name, globalenv())
  if (any(startsWith(as.character(names(values$variables)), ".__"))) {
    attempt("R's S4 classes", methods::cacheMetaData(globalenv()))
  }
  if (is_fork && exists(".Random.seed", globalenv())) set.seed(NULL)
  cells <<- header$cells
  send("restored")
}
