# Early stopping against weight decay (Figure 4).
name: regularisation
