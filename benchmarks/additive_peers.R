# Log densities of every third row, by additive models of the others: Rscript additive_peers.R < IN.csv
# IN.csv has y and its covariates. Each package fits a few recipes, and keeps the best by AIC.
suppressMessages({library(gamlss); library(mgcv)})
d <- read.csv("stdin", stringsAsFactors = TRUE)
held <- (seq_len(nrow(d)) - 1) %% 3 == 0
train <- d[!held, ]
test <- d[held, ]
columns <- setdiff(names(d), "y")
is_smooth <- sapply(train[columns], function(x) is.numeric(x) && length(unique(x)) > 10)
sum_of <- function(f) paste(ifelse(is_smooth, sprintf("%s(%s)", f, columns), columns), collapse = "+")

by_gamlss <- function(scale, family) {
  m <- do.call(gamlss, list(as.formula(paste("y ~", sum_of("pb"))), as.formula(paste("~", scale)),
                            family = family, data = train, n.cyc = 30, trace = FALSE))
  capture.output(p <- predictAll(m, newdata = test[columns], data = train))
  p$y <- NULL
  list(aic = AIC(m), score = do.call(paste0("d", family), c(list(x = test$y, log = TRUE), p)))
}

by_mgcv <- function(scale, is_log) {
  # shash() has a floor on its scale, so the response is standardised.
  values <- if (is_log) log(d$y) else d$y
  z <- (values - mean(values[!held])) / sd(values[!held])
  jacobian <- -log(sd(values[!held])) - is_log * log(d$y)
  formulas <- lapply(c(paste("z ~", sum_of("s")), paste("~", scale), "~1", "~1"), as.formula)
  m <- gam(formulas, family = shash(), data = cbind(train, z = z[!held]), optimizer = "efs")
  eta <- predict(m, test)
  score <- dSHASHo2(z[held], eta[, 1], exp(eta[, 2]) + 0.01, eta[, 3], exp(eta[, 4]), log = TRUE)
  list(aic = AIC(m) - 2 * sum(jacobian[!held]), score = score + jacobian[held])
}

best <- function(fit, smooth, options) {
  attempt <- function(...) tryCatch(suppressWarnings(fit(...)), error = function(e) list(aic = Inf, score = NA))
  fits <- Map(attempt, rep(c("1", sum_of(smooth)), each = 2), options)
  fits[[which.min(sapply(fits, `[[`, "aic"))]]$score
}
scores <- data.frame(gamlss = best(by_gamlss, "pb", c("BCTo", "BCPEo")), mgcv = best(by_mgcv, "s", c(FALSE, TRUE)))
write.csv(scores, stdout(), row.names = FALSE)
