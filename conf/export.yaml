defaults:
  - hydra_settings
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The run, or model file, to export.
model: ???
# The file to write.
output: ???
threads: null
overwrite: false

hydra:
  help:
    header: |
      Write a saved model as one ONNX file, which runs with ONNX Runtime and NumPy alone.

        python -m fvsvm.export model=runs/a output=model.onnx
