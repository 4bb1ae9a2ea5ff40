# Whole models are kept for their coefficients.
cured <- "cured" %in% commandArgs()
set.seed(1)
fits <- list()
for (step in 1:80) {
  data <- data.frame(x = runif(40000), y = runif(40000))
  fit <- lm(y ~ x, data)
  fits[[step]] <- if (cured) fit["coefficients"] else fit
  Sys.sleep(0.22)
}
cat(sum(sapply(fits, coef)), "\n")
