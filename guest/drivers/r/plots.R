# Turns what is drawn on the default device into PNG displays.

plot_devices <- 0
plot_folder <- function() file.path(tempdir(check = TRUE), "sandhost-plots")

# Is R's default device, in place of the one that writes Rplots.pdf. Sizes are in inches.
open_plot_device <- function(width = getOption("repr.plot.width", 7),
                             height = getOption("repr.plot.height", 7), ...) {
  dir.create(plot_folder(), showWarnings = FALSE)
  plot_devices <<- plot_devices + 1
  pattern <- file.path(plot_folder(), sprintf("%06d-%%06d.png", plot_devices))
  grDevices::png(pattern, width, height, units = "in", res = getOption("repr.plot.res", 120))
}

base64 <- function(bytes) {
  padding <- (3 - length(bytes) %% 3) %% 3
  groups <- colSums(matrix(as.integer(c(bytes, raw(padding))), 3) * c(65536, 256, 1))
  digits <- rbind(groups %/% 262144, groups %/% 4096, groups %/% 64, groups) %% 64
  text <- charToRaw(paste(c(LETTERS, letters, 0:9, "+", "/"), collapse = ""))[digits + 1]
  text[length(text) + 1 - seq_len(padding)] <- charToRaw("=")
  rawToChar(text)
}

# Closes the default devices, and sends each page that they have drawn. The code's own stay open.
send_plots <- function() {
  if (plot_devices == 0) return(invisible())
  devices <- get(".Devices", baseenv())
  for (at in seq_along(devices)) {
    path <- attr(devices[[at]], "filepath")
    if (!is.null(path) && dirname(path) == plot_folder()) grDevices::dev.off(at)
  }
  for (path in list.files(plot_folder(), full.names = TRUE)) {
    bytes <- readBin(path, "raw", file.size(path))
    unlink(path)
    if (length(bytes) > 20e6) {
      warn("a plot was dropped, because it is larger than 20 MB")
    } else if (length(bytes) > 0) {
      send("display", "image/png", base64(bytes), "text/plain", "<R plot>")
    }
  }
  plot_devices <<- 0
}
