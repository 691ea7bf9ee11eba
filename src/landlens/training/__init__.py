"""Training networks and converting them to and from model files.

Modules in pipeline order: `parameters`, `runner`, `session`, `onnx_import`, `data`, `task`,
`tasks`, `devices`, `trainer`, `history`, `onnx_export` and `quantisation`.

`parameters`, `runner`, `history` and `data` can be imported without PyTorch.
"""
