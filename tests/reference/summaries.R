# Writes summaries.csv. Run it from the top of the repository: Rscript tests/reference/summaries.R
cases <- list(
  list("mpg", "mpg ~ weight + horsepower + origin", "", ""),
  list("mpg", "log(mpg) ~ poly(weight, 2) * origin", "", "cylinders"),
  list("engel", "foodexp ~ 0 + income", "", ""),
  list("visits", "visits ~ diseases + coinsurance + health", "poisson", ""),
  list("engel", "foodexp ~ log(income)", "gamma", ""),
  list("penguins", "factor(sex) ~ body_mass_g + species", "binomial", "")
)
families <- list(poisson = poisson(), gamma = Gamma("log"), binomial = binomial())
rows <- lapply(cases, function(case) {
  data <- read.csv(paste0("pdconformal/datasets/", case[[1]], ".csv"), na.strings = c("", "NA"))
  data$w <- if (case[[4]] == "") 1 else data[[case[[4]]]]
  data <- data[complete.cases(data[all.vars(as.formula(case[[2]]))]), ]
  if (case[[3]] == "") {
    fit <- lm(as.formula(case[[2]]), data, weights = w)
    s <- summary(fit)
    limits <- confint(fit)
    figures <- c(sigma = s$sigma, r_squared = s$r.squared, adj_r_squared = s$adj.r.squared,
                 f_statistic = unname(s$fstatistic[1]), df_residual = fit$df.residual)
  } else {
    fit <- glm(as.formula(case[[2]]), families[[case[[3]]]], data, epsilon = 1e-12)
    s <- summary(fit)
    limits <- NULL  # R's are by profile likelihood
    figures <- c(deviance = s$deviance, null_deviance = s$null.deviance, df_residual = s$df.residual)
    figures <- c(figures, if (case[[3]] == "gamma") c(dispersion = s$dispersion) else c(aic = s$aic))
  }
  table <- cbind(coef(s), limits)
  columns <- c("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
  data.frame(data = case[[1]], formula = case[[2]], family = case[[3]], weights = case[[4]],
             name = c(rep(columns[seq_len(ncol(table))], each = nrow(table)), names(figures)),
             value = signif(c(table, figures), 10))
})
write.csv(do.call(rbind, rows), "tests/reference/summaries.csv", row.names = FALSE)
