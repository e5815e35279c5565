"""The additive model under the estimators. It sees arrays, and never a data frame.

    score = shared(x) + Σⱼ bⱼ[levelⱼ] + z(x)ᵀw[group],      y ~ family(score)

Each part is fitted with the others as row offsets. `fit` is the place to start reading.
"""
