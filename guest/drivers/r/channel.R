# Exchanges messages with the guest. src/processes/driver_connection.hpp describes them. R cannot
# use a socket that it has inherited, so it reads the pipe on fd 3 and writes the one on fd 5.

MAX_TEXT <- 262144
pipes <- list()

# The code may close any connection, after which another can take its number.
is_open <- function(known) {
  !is.null(known) && known %in% getAllConnections() &&
    identical(attr(getConnection(known), "conn_id"), attr(known, "conn_id"))
}

pipe_on <- function(fd, mode) {
  if (!is_open(pipes[[mode]])) pipes[[mode]] <<- file(paste0("/dev/fd/", fd), mode, raw = TRUE)
  pipes[[mode]]
}

send_bytes <- function(kind, body) {
  to_guest <- pipe_on(5, "wb")
  writeBin(c(charToRaw(sprintf("%s %d\n", kind, length(body))), body), to_guest)
  flush(to_guest)
}

send <- function(kind, ...) {
  fields <- lapply(enc2utf8(as.character(c(...))), function(field) c(as.raw(0), charToRaw(field)))
  send_bytes(kind, as.raw(unlist(fields))[-1])
}

warn <- function(...) send("warning", paste0(...))

# Returns the next message's kind and body, or NULL once the guest has closed the pipe.
receive <- function() {
  from_guest <- pipe_on(3, "rb")
  header <- raw()
  repeat {
    byte <- readBin(from_guest, "raw", 1)
    if (length(byte) == 0) return(NULL)
    if (byte == as.raw(10)) break
    header <- c(header, byte)
  }
  words <- strsplit(rawToChar(header), " ", fixed = TRUE)[[1]]
  list(kind = words[1], body = readBin(from_guest, "raw", as.numeric(words[2])))
}

split_fields <- function(body) {
  ends <- c(which(body == as.raw(0)), length(body) + 1)
  starts <- c(0, ends[-length(ends)])
  between <- function(start, end) rawToChar(body[start + seq_len(end - start - 1)])
  fields <- mapply(between, starts, ends)
  Encoding(fields) <- "UTF-8"
  fields
}

# Sends an `error` message. `calls` are those that led to the condition, outermost first, and
# `place` names the line at the top level.
report <- function(name, condition, calls = list(), place = NULL) {
  text <- paste(conditionMessage(condition), collapse = "\n")
  is_machinery <- vapply(calls, function(call) identical(call[[1]], quote(.handleSimpleError)), NA)
  calls <- calls[cumsum(is_machinery) == 0]
  frames <- vapply(seq_along(calls), function(at) {
    where <- if (at == 1) place else describe_place(attr(calls[[at]], "srcref"))
    paste0(at, ": ", describe_call(calls[[at]]), if (length(where)) paste(" at", where))
  }, "")
  if (length(calls) == 0 && length(place)) frames <- paste("at", place)
  if (length(frames) > 100) frames <- c(frames[1:50], "...", frames[length(frames) - 49:0])
  first_line <- paste0(heading("Error", condition), text)
  traceback <- paste0(c(first_line, rev(frames), ""), collapse = "\n")
  send("error", name, cut_text(text, MAX_TEXT), cut_text(traceback, MAX_TEXT))
}

cut_text <- function(text, size) {
  substr(iconv(enc2utf8(text), "UTF-8", "UTF-8", sub = "byte"), 1, size)
}

describe_call <- function(call) {
  attr(call, "srcref") <- NULL
  cut_text(deparse(call, nlines = 1), 200)
}

describe_place <- function(srcref) {
  if (!is.null(srcref)) paste0(attr(srcref, "srcfile")$filename, ":", srcref[1])
}

# Returns the start of R's own words for a condition, such as "Error in f(x): ".
heading <- function(word, condition) {
  call <- conditionCall(condition)
  is_top_level <- is.null(call) || identical(call, quote(eval(cell_expression, globalenv())))
  paste0(word, if (!is_top_level) paste(" in", describe_call(call)), ": ")
}
