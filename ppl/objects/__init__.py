"""The paper's engine, which runs any model on its own objects.

A `World` is one chain's state: a node for each active model. An `Update` changes it and can be
undone. A `Kernel` makes Metropolis-Hastings steps from updates, and `Forward` draws weighted
worlds.
"""
