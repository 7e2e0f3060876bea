"""Linear classifiers trained by SGD: the losses, the sampler, the step sizes and the weights.

Read ``losses`` first, then ``LinearSvm.step``, then ``engines.minibatch``. One-vs-rest's β, its
negatives per positive, reaches a step as follows:

  1. ``OneVsRest.betas`` turns the setting ``loss.beta`` into the numbers that the search may try.
  2. The search puts one of them in each ``Candidate``, and builds a ``LinearSvm`` from those.
  3. ``OneVsRest.__init__`` turns β into the rate at which each class is shown a negative.
  4. ``OneVsRest.rule`` compares a sample's random draws with those rates, and gives the step's
     coefficients. On a CPU, ``kernels.hinge.run_ovr`` does the same.
  5. The engine that ``LinearSvm.step`` picks adds η · coefficient · x to the weights.

Shapes: N samples, D dimensions, C classes, B samples in a block, M candidate settings.
"""
