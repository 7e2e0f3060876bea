defaults:
  - base
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model: ???
input: ???
output: null
top_k: 5
min_probability: 0.0
max_novelty: null
classes: null
to_label: null
least_certain_first: false
heat_maps: null
heat_map_class: null

hydra:
  help:
    header: |
      Label a photo, a folder of photos or a file of vectors with a saved model.

        python -m fvsvm.predict model=runs/a input=new_photos output=labels.csv top_k=5
        python -m fvsvm.predict model=runs/a input=new_photos max_novelty=0.95 classes=[cat,dog]
        python -m fvsvm.predict model=runs/a input=new_photos output=next.csv to_label=30 top_k=1
        python -m fvsvm.predict model=runs/a input=one.jpg heat_maps=maps heat_map_class=cat
