# Prepares for a script. The guest starts `Rscript main.R` with the driver as the user's profile, so
# R itself reads and runs the script.

# Reports an error that nothing has caught. R goes on to print it and to halt.
report_script_error <- function(condition) {
  calls <- sys.calls()
  calls <- calls[-length(calls)]
  if (length(calls) && identical(calls[[length(calls)]][[1]], quote(signalCondition))) return()
  if (!is.null(getOption("error")) || Sys.getpid() != script_pid) return()
  # A syntax error has no call around it, and only parse() says where it is.
  if (length(calls) <= 1 && is.null(conditionCall(condition))) {
    problem <- tryCatch(parse(script_path, keep.source = FALSE), error = identity)
    first_words <- sub(" in[ :].*| [(].*", "", conditionMessage(condition))
    if (inherits(problem, "error") && grepl(first_words, conditionMessage(problem), fixed = TRUE)) {
      return(report("CompileError", simpleError(conditionMessage(problem))))
    }
  }
  report(class(condition)[1], condition, calls)
}

script_pid <- Sys.getpid()
script_path <- NULL

prepare_script <- function() {
  argument <- grep("^--file=", commandArgs(), value = TRUE)[1]
  script_path <<- normalizePath(sub("^--file=", "", argument))
  own_profile <- Sys.getenv("SANDHOST_R_PROFILE_USER", NA)
  set_variables(c(R_PROFILE_USER = own_profile, SANDHOST_R_PROFILE_USER = NA))
  options(device = open_plot_device)
  reg.finalizer(environment(prepare_script), function(driver) send_plots(), onexit = TRUE)
  if (getRversion() >= "4.0") globalCallingHandlers(error = report_script_error)
  profiles <- if (is.na(own_profile)) c(".Rprofile", "~/.Rprofile") else own_profile
  if (any(file.exists(profiles))) source(profiles[file.exists(profiles)][1])
}
