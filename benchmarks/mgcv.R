# Print the seconds that mgcv takes to fit the cohort by maximum likelihood: Rscript mgcv.R ROWS.csv
suppressMessages(library(mgcv))
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1], stringsAsFactors = TRUE)
formulas <- list(
  y ~ sex + s(age, by = sex) + s(site, bs = "re"), ~ s(age) + sex + s(site, bs = "re"), ~ s(age), ~1
)
cat(system.time(gam(formulas, family = shash(), data = rows, optimizer = "efs"))[["elapsed"]])
