"""PyTorch network definitions. They read no file and contain no training loop.

Modules, from shared to task-specific: `base`, `losses`, `mixstyle`, `pyramid`, `buildings`,
`change`, `fusion`, `landcover` and `registry`.

The attribute names of submodules, parameters and buffers are the weight names in model files.
Renaming one requires a new `Network.version` and a migration.
"""
