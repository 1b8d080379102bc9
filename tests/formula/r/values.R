# Makes values.json: run `Rscript values.R` in this folder. The tests do not need R.
# For each formula in formulas.txt it stores the rank of lm's fit, its predictions for the new
# rows, and the model matrix of the first two of them.
library(splines)
read <- function(file) {
  frame <- read.csv(file, check.names = FALSE, stringsAsFactors = TRUE)
  frame$day <- as.Date(frame$day)
  frame
}
train <- read("train.csv")
numbers <- function(v) paste0("[", paste(sprintf("%.12g", v), collapse = ", "), "]")
lines <- sapply(readLines("formulas.txt"), function(text) {
  # R learns cut(x, 4) and poly(x, 3)[, 2] again from other rows, so they predict the training rows.
  on <- if (grepl("cut\\(x, (breaks = )?[0-9]|\\[,", text)) "train" else "new"
  new <- read(sprintf("%s.csv", on))
  fit <- lm(as.formula(text), train)
  terms <- delete.response(terms(fit))
  X <- model.matrix(terms, model.frame(terms, new, xlev = fit$xlevels), contrasts.arg = fit$contrasts)
  sprintf('%s: {"on": "%s", "rank": %d, "pred": %s, "rows": %s}', encodeString(text, quote = '"'),
          on, fit$rank, numbers(predict(fit, new)), numbers(t(X[1:2, , drop = FALSE])))
})
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "values.json")
