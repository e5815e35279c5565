"""The generalised linear mixed model under the estimators. It sees arrays, and never a data frame.

    score = shared(x) + Σⱼ bⱼ[levelⱼ] + z(x)ᵀw[group],      y ~ family(score)

`fit` is the place to start reading, and `loop.maximize` is what it repeats. Imports point down:

    fit, retuning    A whole fit; a new prior for groups whose rows are gone.
    train, source    Carries out a plan on all groups, wherever they are.
    selection/       Makes that plan, on held-out groups of a sample.
    draws            Joint draws of further rows' errors.
    prediction       The posterior of further rows under a model.
    model            What was fitted: it scores, adapts and updates.
    errors, paper/, trees/
                     Standard errors; the paper's optimum and learner; further features.
    loop, groups/    Maximises the marginal likelihood; solves groups under its result.
    families/        Gives each row a site, and turns a score's posterior into a prediction.
    time/            Makes groups series: their calendar, their regimes, and the Kalman filter.
    gaussian/        The linear mixed model on weighted rows. It knows no family.
    design/          Rows as arrays, and which features vary.

These words are used throughout, with lme4's or scikit-learn's beside them:

    score       The linear predictor, before any inverse link.
    response    A column of Y with a score of its own. Three classes or more have one each.
    group       The rows that share an id in the `task` columns.
    task        One response of one group. It is the unit of the paper's problem.
    task term   z(x)ᵀw, the groups' random intercepts and slopes. Z is its design matrix.
    prior       The normal distribution of w. Its mean holds the fixed effects of Z's columns.
    shared      The other fixed effects, and the random intercepts b of the factors' levels.
    site        The Gaussian observation of a row's score that stands for its loss.
    cavity      A score's posterior without its own row's site.
    noise       The residual variance, or dispersion. Other variances are multiples of it.
    regime      How fast each part of a series moves. A series is under one of a few.
    strength    The κ that the prior's covariance B/κ is divided by.
    support     A held-out group's rows that it is fitted on. It is scored on its query.
    at          The current `Estimate`.
"""
