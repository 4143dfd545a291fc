# Print the seconds of a maximum likelihood fit: Rscript maximum_likelihood.R PACKAGE ROWS.csv FORMULA...
given <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(given[2], stringsAsFactors = TRUE)
formulas <- lapply(given[-(1:2)], as.formula)
suppressMessages(library(given[1], character.only = TRUE))
ns <- splines::ns
seconds <- system.time(
  if (given[1] == "mgcv") {
    gam(c(formulas, rep(list(~1), 4 - length(formulas))), shash(), rows, optimizer = "efs")
  } else {
    glmmTMB(formulas[[1]], rows, dispformula = c(formulas, ~1)[[2]])
  }
)
cat(seconds[["elapsed"]])
