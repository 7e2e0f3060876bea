defaults:
  - base
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The run, or model file, that labels.
model: ???
# A photo, or a folder, archive, parquet file or array file of photos. For a model of bags or
# vectors, their file or folder.
input: ???
# The CSV file to write. `null` prints the table.
output: null
# The classes to list for each sample.
top_k: 5
# Leave the label empty where the probability is lower, or answer with a group of the hierarchy.
min_probability: 0.0
# Leave the labels empty where the novelty, from 0 to 1, is higher. With `min_probability`, `null`
# means 0.99.
max_novelty: null
# Choose among these alone, as in `[cat,dog]`.
classes: null
# List only so many samples, up to 10,000: those most worth labelling. Only they get heat maps.
to_label: null
# Put the most doubtful samples first.
least_certain_first: false
# A folder, outside `input`, for a heat map of each photo.
heat_maps: null
# The class that the heat maps explain. `null` is each photo's best.
heat_map_class: null

hydra:
  help:
    header: |
      Label a photo, a folder of photos or a file of vectors with a saved model.

        python -m fvsvm.predict model=runs/a input=new_photos output=labels.csv top_k=5
        python -m fvsvm.predict model=runs/a input=new_photos max_novelty=0.95 classes=[cat,dog]
        python -m fvsvm.predict model=runs/a input=new_photos output=next.csv to_label=30 top_k=1
        python -m fvsvm.predict model=runs/a input=one.jpg heat_maps=maps heat_map_class=cat
