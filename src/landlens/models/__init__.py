"""Model files, and inference without PyTorch.

Modules in pipeline order: `registry` locates a model, `onnx_file` reads it, `card` and
`card_details` describe it, `preprocessing` adapts imagery to it, `onnx_runtime` executes it, and
`model` combines these steps.
"""
