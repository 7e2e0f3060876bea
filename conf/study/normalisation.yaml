# The slides' ablation of power and L2 normalisation, and of regions.
name: normalisation
# The channels to score, alone and fused.
descriptors: [sift, color]
