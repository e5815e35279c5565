"""The generalised linear mixed model under the estimators. It sees arrays, and never a data frame.

    score = shared(x) + Σⱼ bⱼ[levelⱼ] + z(x)ᵀw[group],      y ~ family(score)

Each part is fitted with the others as row offsets. `fit` is the place to start reading.

These words are used throughout, with lme4's or scikit-learn's beside them:

    score       The linear predictor, before any inverse link.
    response    A column of Y with a score of its own. Three classes or more have one each.
    group       The rows that share an id in the `task` columns.
    task        One response of one group. It is the unit that a `DualSolver` solves.
    task term   z(x)ᵀw, the groups' random intercepts and slopes. Z is its design matrix.
    prior       The normal distribution of w. Its mean holds the fixed effects of Z's columns.
    shared      The other fixed effects, and the random intercepts b of the factors' levels.
    noise       The residual variance, or dispersion. Other variances are multiples of it.
    strength    The κ that the prior's covariance B/κ is divided by.
    support     A held-out group's rows that it is fitted on. It is scored on its query.
    at          The current `Estimate`, at which the loss is expanded.
"""
