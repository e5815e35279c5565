"""`FewShotEmbedding`: a transform under which new classes need few examples."""
