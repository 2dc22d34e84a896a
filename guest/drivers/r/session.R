# Runs a session's cells.

cells <- 0
session_pid <- Sys.getpid()
# Compiling the driver would take longer than running it, so the compiler is on only for the code.
jit_level <- 0
# The connection that stdin() has given to this cell, if any.
console <- NULL

replace_in_base <- function(name, value) {
  unlockBinding(name, baseenv())
  assign(name, value, baseenv())
  lockBinding(name, baseenv())
}

# Makes quit() end only the cell, and lets an interrupt end a cell that is waiting for a program.
guard_session <- function() {
  real_quit <- quit
  end_cell <- function(save = "default", status = 0, runLast = TRUE) {
    if (Sys.getpid() != session_pid) real_quit(save, status, runLast)
    invokeRestart("sandhost_quit", status)
  }
  for (name in c("quit", "q")) replace_in_base(name, end_cell)
  # R's own stdin() would read the driver's source.
  replace_in_base("stdin", function() {
    if (!is_open(console)) console <<- file("stdin", "r")
    console
  })
  # R ignores SIGINT while it waits. The guest then kills the program, and soon repeats the signal.
  for (name in c("system", "system2")) {
    patched <- get(name, baseenv())
    body(patched) <- call("{", quote(on.exit(if (identical(returnValue(), 9L) ||
      identical(returnValue(), 137L)) Sys.sleep(0.5))), body(patched))
    replace_in_base(name, patched)
  }
  # With no handler here, stop() on a condition that is not an error would halt R.
  options(device = open_plot_device, error = expression(NULL))
}

# The standard input is a file that only this process has. This gives it the content of `path`.
fill_input <- function(path) {
  if (is_open(console)) close(console)
  input <- file("stdin", "wb")
  on.exit(close(input))
  seek(input, 0, rw = "write")
  truncate(input)
  if (path == "") return()
  given <- file(path, "rb", raw = TRUE)
  on.exit(close(given), add = TRUE)
  while (length(bytes <- readBin(given, "raw", 1048576))) writeBin(bytes, input)
  flush(input)
  seek(input, 0, rw = "write")
}

# R holds a warning back until it returns to its prompt, which it never does here.
print_warning <- function(condition) {
  level <- getOption("warn", 0)
  if (level >= 2 || is.null(findRestart("muffleWarning"))) return()
  text <- paste0(heading("Warning", condition), conditionMessage(condition))
  if (level >= 0) writeLines(text, stderr())
  invokeRestart("muffleWarning")
}

print_value <- function(value) eval(quote(base::print(x)), list(x = value), globalenv())

# Runs the expressions, and returns the cell's status. As under Rscript each visible value is
# printed, but the last one is a display.
evaluate <- function(expressions) {
  calls <- list()
  place <- NULL
  depth <- 0
  run_one <- function(cell_expression) {
    depth <<- sys.nframe() + 3
    withVisible(eval(cell_expression, globalenv()))
  }
  run_all <- function() {
    for (at in seq_along(expressions)) {
      place <<- describe_place(attr(expressions, "srcref")[[at]])
      result <- run_one(expressions[[at]])
      if (!result$visible) next
      if (at < length(expressions)) print_value(result$value) else display_value(result$value)
    }
    0
  }
  note_calls <- function(condition) calls <<- as.list(sys.calls())[-c(seq_len(depth), sys.nframe())]
  fail <- function(name, condition) {
    report(name, condition, calls, place)
    1
  }
  compiler::enableJIT(jit_level)
  on.exit(jit_level <<- compiler::enableJIT(0))
  withRestarts(
    tryCatch(
      withCallingHandlers(allowInterrupts(run_all()), warning = print_warning, error = note_calls),
      error = function(condition) fail(class(condition)[1], condition),
      interrupt = function(condition) fail("interrupt", simpleError("the run was interrupted"))
    ),
    sandhost_quit = function(status) status,
    abort = function() fail("condition", simpleError(trimws(sub("^Error: ", "", geterrmessage()))))
  )
}

display_value <- function(value) {
  # Output that the code has diverted with sink() is not for the result.
  if (sink.number() > 0) return(print_value(value))
  buffer <- rawConnection(raw(), "w")
  sink(buffer)
  on.exit({
    sink()
    text <- sub("\n$", "", cut_text(rawToChar(rawConnectionValue(buffer)), 4194304))
    close(buffer)
    if (text != "") suspendInterrupts(send("display", "text/plain", text))
  })
  print_value(value)
}

run_cell <- function(fields) {
  cells <<- cells + 1
  # An interrupt that came too late for the last cell is not meant for this one.
  tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity)
  send("started")
  end_environment <- apply_environment(fields[2 + seq_len(as.integer(fields[2]))])
  on.exit(end_environment())
  fill_input(fields[1])
  code <- gsub("\r\n", "\n", fields[length(fields)], fixed = TRUE)
  file <- srcfilecopy(paste0("cell-", cells), code)
  expressions <- tryCatch(parse(text = code, srcfile = file, keep.source = TRUE), error = identity)
  if (inherits(expressions, "error")) {
    report("CompileError", simpleError(conditionMessage(expressions)))
    return(1)
  }
  status <- evaluate(expressions)
  send_plots()
  status
}

serve <- function() {
  guard_session()
  note_first_state()
  while (!is.null(message <- receive())) {
    fields <- split_fields(message$body)
    if (message$kind == "cell") {
      status <- tryCatch(run_cell(fields), error = function(condition) {
        report(class(condition)[1], condition)
        1
      })
      send("done", bitwAnd(as.integer(status), 255L))
    } else {
      tryCatch(
        switch(message$kind,
          save = save_state(fields[1]),
          restore = restore_state(fields[1], is_fork = fields[2] == "1")
        ),
        error = function(condition) send("failed", conditionMessage(condition))
      )
    }
  }
}

# Is the last call of the driver.
start <- function() {
  if (Sys.getenv("R_PROFILE_USER") == "/dev/fd/4") return(prepare_script())
  jit_level <<- compiler::enableJIT(0)
  suspendInterrupts(serve())
}
