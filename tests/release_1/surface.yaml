# The public surface of release 1. Never regenerate it.
# `<<: *name` takes over the entries of `&name`, so each choice shows only how it differs.

commands:  # `groups` has the default choices, with `nothing` for none
  train:
    groups: {data: digits, features: by data, compression: auto, loss: ovr, logger: nothing}
    keys:
      <<: &run
        <<: &machine {trainer: {accelerator: auto, devices: auto, num_nodes: 1}, threads: null,
            overwrite: false}
        seed: 0
        output_dir: null
        cache_dir: null
        max_unreadable: 0.05
      sgd: &sgd {eta: auto, weight_decay: 0, schedule: auto, batch_size: 1, dtype: float32,
          fit_intercept: true, shuffle: true, replacement: false, class_weight: null, center: auto,
          average: auto, early_stopping: true, max_epochs: 300, min_epochs: auto, patience: auto,
          min_delta: 0, metric: auto, refit: true}
      callbacks: {}
      logger: {}
      checkpoint_share: 0.05
      check_resources: true
  study:
    groups: {study: nothing, data: digits, features: by data}
    keys: {<<: *run, sgd: *sgd, study: null, check_resources: true}
  extract:
    groups: {data: digits, features: by data}
    keys: {<<: *run, check_resources: true}
  evaluate:
    groups: {data: digits}
    keys: {<<: *run, model: '???', split: auto}
  fuse:
    groups: {data: digits}
    keys: {<<: *run, models: '???'}
  predict:
    groups: {}
    keys: {<<: *machine, model: '???', input: '???', output: null, top_k: 5, heat_maps: null,
        heat_map_class: null}
  cache:
    groups: {}
    keys: {cache_dir: null, clear: false}

groups:
  data:
    digits: &source {name: digits, val_fraction: 0.2, test_fraction: 0.2, hierarchy: null}
    bags: {<<: *source, name: bags, root: '???', labels: null, classes: null, several_labels: auto}
    folder: {<<: *source, name: folder, root: '???', nested: false}
    imagenet: {<<: *source, name: imagenet, root: '???', labels: null, test_labels: null,
        mapping: null}
    list: {<<: *source, name: list, train: null, val: null, test: null, root: null, suffix: null,
        path_column: auto, label_column: auto, parent_column: null, several_labels: auto,
        label_separator: auto, classes: null, skip_missing: false}
    torchvision: &torchvision {<<: *source, name: torchvision, dataset: null, root: '???',
        download: false, options: {annotation_level: null, partition: null, size: null, small: null,
        split: null}}
    vectors: {<<: *source, name: vectors, root: '???', labels: null, classes: null,
        several_labels: auto}
    voc: {<<: *source, name: voc, root: '???', year: null}
    caltech101: {<<: *torchvision, name: caltech101, dataset: Caltech101}
    caltech256: {<<: *torchvision, name: caltech256, dataset: Caltech256}
    cifar10: {<<: *torchvision, name: cifar10, dataset: CIFAR10}
    cifar100: {<<: *torchvision, name: cifar100, dataset: CIFAR100}
    country211: {<<: *torchvision, name: country211, dataset: Country211}
    dtd: {<<: *torchvision, name: dtd, dataset: DTD}
    emnist: {<<: *torchvision, name: emnist, dataset: EMNIST}
    eurosat: {<<: *torchvision, name: eurosat, dataset: EuroSAT}
    fashionmnist: {<<: *torchvision, name: fashionmnist, dataset: FashionMNIST}
    fer2013: {<<: *torchvision, name: fer2013, dataset: FER2013}
    fgvcaircraft: {<<: *torchvision, name: fgvcaircraft, dataset: FGVCAircraft}
    flowers102: {<<: *torchvision, name: flowers102, dataset: Flowers102}
    food101: {<<: *torchvision, name: food101, dataset: Food101}
    gtsrb: {<<: *torchvision, name: gtsrb, dataset: GTSRB}
    imagenette: {<<: *torchvision, name: imagenette, dataset: Imagenette}
    kmnist: {<<: *torchvision, name: kmnist, dataset: KMNIST}
    mnist: {<<: *torchvision, name: mnist, dataset: MNIST}
    oxfordiiitpet: {<<: *torchvision, name: oxfordiiitpet, dataset: OxfordIIITPet}
    places365: {<<: *torchvision, name: places365, dataset: Places365}
    qmnist: {<<: *torchvision, name: qmnist, dataset: QMNIST}
    renderedsst2: {<<: *torchvision, name: renderedsst2, dataset: RenderedSST2}
    semeion: {<<: *torchvision, name: semeion, dataset: SEMEION}
    stanfordcars: {<<: *torchvision, name: stanfordcars, dataset: StanfordCars}
    stl10: {<<: *torchvision, name: stl10, dataset: STL10}
    sun397: {<<: *torchvision, name: sun397, dataset: SUN397}
    svhn: {<<: *torchvision, name: svhn, dataset: SVHN}
    usps: {<<: *torchvision, name: usps, dataset: USPS}
  features:
    fv: &fv {descriptors: [sift], max_pixels: 100000, min_pixels: 16384, max_height: null,
        scales: 5, stride: 4, cell_size: 6, window: sift, contrast_threshold: 0.0001, network: null,
        weights: null, pca_dim: 64, whiten: false, position: false, gaussians: 256,
        vocabulary_descriptors: 1000000, em_iterations: 30, coder: fisher,
        gradients: [mean, variance], assignment: soft, regions: [1x1, 3x1], power: 0.5,
        intra: false, l2: true, mirror: false, from_model: null}
    bov: {<<: *fv, gaussians: 1024, vocabulary_descriptors: 500000, em_iterations: 15, coder: bov}
    cnn: {<<: *fv, descriptors: [cnn], max_pixels: 50176, scales: 1, network: resnet18.a1_in1k,
        coder: mean, regions: [1x1], power: 1}
    fv_bags: {<<: *fv, gaussians: 64, regions: [1x1]}
    fv_best: {<<: *fv, descriptors: [sift, color], whiten: true, position: true, intra: true}
    fv_cnn: {<<: *fv, descriptors: [cnn], max_pixels: 100352, scales: 2, network: resnet18.a1_in1k,
        pca_dim: 256, gaussians: 16, vocabulary_descriptors: 100000, regions: [1x1]}
    fv_color: {<<: *fv, descriptors: [sift, color], regions: [1x1, 3x1, 2x2]}
    fv_small: {<<: *fv, max_pixels: 40000, min_pixels: 4096, scales: 3, gaussians: 32,
        vocabulary_descriptors: 200000}
    fv_texture: {<<: *fv, max_pixels: 200000, scales: 7, pca_dim: 80, regions: [1x1]}
    fv_vlfeat: {<<: *fv, max_pixels: 1000000, max_height: 480, scales: 7, cell_size: 8, pca_dim: 80,
        position: true, regions: [1x1, 2x2]}
  compression:
    auto: {name: auto, ratio: 32}
    none: {name: none}
    pq: {name: pq, ratio: 32}
    sq8: {name: sq8}
  loss:
    mul: {name: mul, cost: auto}
    ovr: {name: ovr, beta: auto}
    rnk: {name: rnk, cost: auto}
    war: {name: war, cost: auto}
  logger:
    csv: {csv: {_target_: lightning.pytorch.loggers.CSVLogger, save_dir: '${output_dir}',
        name: logs}}
  study:
    beta: {name: beta, betas: [1, 2, 4, 8, 16, 32, 64], gaussians: [8, 16, 64, 256], words: 1024}
    classes: {name: classes, classes: [10, 25, 50, 100], repeats: 5}
    compression: {name: compression, ratios: [1, 4, 16, 32, 64]}
    dimension: {name: dimension, gaussians: [8, 16, 64, 256], words: 1024}
    gaussians: {name: gaussians, sigmas: [0.1, 0.25, 1, 2, 3, 5], radius: 0.9, per_class: 1000,
        repeats: 5}
    normalisation: {name: normalisation, descriptors: [sift, color]}
    regularisation: {name: regularisation}
    replacement: {name: replacement, repeats: 5}
    samples: {name: samples, per_class: [10, 25, 50, 100], repeats: 20}
    solvers: {name: solvers, per_class: [10, 25, 50, 100], repeats: 5, costs: [0.1, 1, 10, 100],
        max_classes: 200}

default features:
  fv: caltech101 caltech256 country211 dtd fgvcaircraft flowers102 folder food101 imagenet
      imagenette list oxfordiiitpet places365 renderedsst2 stanfordcars stl10 sun397 torchvision voc
  fv_bags: bags
  fv_small: cifar10 cifar100 digits emnist eurosat fashionmnist fer2013 gtsrb kmnist mnist qmnist
      semeion svhn usps
  nothing: vectors

runs:  # a run's name is a hash of its settings and data
  finished:  # the arguments of fvsvm.train, and the name in the first line of config.yaml
    data=digits: a5e1e6372286f77e96c36d9e48f04471
    features=fv_best: 89f88ddca28a92a3c7888896ab211fd0
    features=bov compression=sq8: d1f203fc717f3196231fec214b5b6113
    features=fv_texture loss=war: e5b08823cf982303d57aa35a8c5f1055
    loss=mul compression=pq: 9a1d8742c87e987c115dd3981bae04da
    loss=rnk compression=none seed=3 data.val_fraction=0.1: 114a7c7776c754e9997e087b10286732
    sgd.eta=1 loss.beta=4 sgd.weight_decay=1e-4 sgd.max_epochs=20: dc7f8582173c87147f237ad2f555e2c2
  default folders:
    runs/digits-ovr-967361bf: train features.gaussians=2 features.pca_dim=4 features.min_pixels=576
        features.scales=1 features.stride=16 features.vocabulary_descriptors=500
        features.em_iterations=1 sgd.eta=1 loss.beta=2 sgd.max_epochs=1
    runs/extract-a006d9c3: extract features.gaussians=2 features.pca_dim=4 features.min_pixels=576
        features.scales=1 features.stride=16 features.vocabulary_descriptors=500
        features.em_iterations=1
    runs/gaussians-f513953b: study study=gaussians study.sigmas=[0.1] study.per_class=10
        study.repeats=1 sgd.eta=1 sgd.max_epochs=1

python:
  names: [FisherVectorEncoder, FvsvmError, Model, SVMClassifier, load]
  selected_:
    partial_fit: &selected {eta: 0.1, beta: 2.0, weight_decay: 0.0, schedule: constant, epochs: 1}
    fit: {<<: *selected, center: true, average: true}
  arguments:  # with their defaults. `positional` ones are in order, and may also be named
    load:
      positional: {path: required, device: cpu}
    Model.transform:
      positional: {x: required}
    Model.decision_function:
      positional: {x: required}
    Model.predict_proba:
      positional: {x: required}
    Model.predict:
      positional: {x: required}
    Model.predict_topk:
      positional: {x: required, k: 5}
    Model.explain:
      positional: {image: required, label: null}
    SVMClassifier:
      keywords: {loss: ovr, beta: auto, eta: auto, weight_decay: 0.0, schedule: auto, batch_size: 1,
          max_epochs: 300, min_epochs: auto, early_stopping: true, patience: auto, min_delta: 0.0,
          metric: auto, refit: auto, class_weight: null, hierarchy: null, shuffle: true,
          replacement: false, fit_intercept: true, center: auto, average: auto, dtype: auto,
          verbose: false, random_state: null, device: auto}
    SVMClassifier.fit:
      positional: {X: required, y: required, X_val: null, y_val: null}
    SVMClassifier.partial_fit:
      positional: {X: required, y: required, classes: null}
    SVMClassifier.decision_function:
      positional: {X: required}
    SVMClassifier.predict:
      positional: {X: required}
    SVMClassifier.predict_proba:
      positional: {X: required}
    SVMClassifier.score:
      positional: {X: required, y: required, sample_weight: null}
    SVMClassifier.save:
      positional: {path: required}
    FisherVectorEncoder:
      keywords: {gaussians: 256, pca_dim: 64, regions: [1x1], gradients: auto, power: 0.5,
          intra: false, l2: true, whiten: false, position: false, vocabulary_descriptors: 1000000,
          em_iterations: 30, gmm: null, verbose: false, random_state: null, device: auto}
    FisherVectorEncoder.fit:
      positional: {X: required, y: null}
    FisherVectorEncoder.transform:
      positional: {X: required}
    FisherVectorEncoder.fit_transform:
      positional: {X: required, y: null}
    FisherVectorEncoder.get_feature_names_out:
      positional: {input_features: null}

# The files of each command in test_outputs.py, and the names at each place in them. `.` is the top
# of some JSON. `channels`, `hierarchy` and `several_labels` have only what they add to `train`.
outputs:
  train:
    config.yaml: {}
    curves.json:
      .: metric search winner final cross_validated
      search[]: eta beta weight_decay schedule epochs ended metric objective
      final: eta beta weight_decay schedule epochs ended metric objective
    logs/version_0/metrics.csv:
      columns: epoch step train/objective val/top1 val/top1_per_class val/top5 val/top5_per_class
    metrics.json:
      .: val test selected overrides compression storage seconds format_version samples skipped
      val: top1 top5 top1_per_class top5_per_class
      test: top1 top5 top1_per_class top5_per_class calibration_error
      selected: eta beta weight_decay schedule center average epochs
      storage: bytes_per_vector bytes ratio distortion
      seconds: total
      samples: train val test
      skipped[]: path reason
    model.safetensors:
      .: format_version classes channels calibration origin crc32
      channels[]: encoder share
      channels[].encoder: descriptor position coder
      channels[].encoder.descriptor: name settings
      channels[].encoder.descriptor.settings: max_pixels min_pixels max_height scales stride
          cell_size window contrast_threshold
      channels[].encoder.coder: name settings
      channels[].encoder.coder.settings: regions power l2 gradients intra
      calibration: slope offset several_labels
      origin: listing draw refit_on
      origin.draw: val_fraction test_fraction seed
      tensors: channels.0.bias(3) channels.0.encoder.coder.gmm.means(2x16)
          channels.0.encoder.coder.gmm.variances(2x16) channels.0.encoder.coder.gmm.weights(2)
          channels.0.encoder.pca.axes(128x16) channels.0.encoder.pca.mean(128)
          channels.0.weight(3x256)
    predictions.csv:
      columns: path split label predicted score error
    report.html: {}
  channels:
    curves.json:
      .: other_channels
      other_channels[]: metric search winner final cross_validated
      other_channels[].final: eta beta weight_decay schedule epochs ended metric objective
    metrics.json:
      .: channels
      channels[]: name share val test selected overrides
      channels[].val: top1 top5 top1_per_class top5_per_class
      channels[].test: top1 top5 top1_per_class top5_per_class
      channels[].selected: eta beta weight_decay schedule center average epochs
    model.safetensors:
      tensors: channels.0.encoder.coder.gmm.means(2x18) channels.0.encoder.coder.gmm.variances(2x18)
          channels.0.encoder.pca.scales(16) channels.0.weight(3x288) channels.1.bias(3)
          channels.1.encoder.coder.gmm.means(2x18) channels.1.encoder.coder.gmm.variances(2x18)
          channels.1.encoder.coder.gmm.weights(2) channels.1.encoder.pca.axes(96x16)
          channels.1.encoder.pca.mean(96) channels.1.encoder.pca.scales(16) channels.1.weight(3x288)
  hierarchy:
    metrics.json:
      val: flat_cost hierarchical_cost
      test: flat_cost hierarchical_cost
    model.safetensors:
      tensors: channels.0.weight(3x8)
  several_labels:
    metrics.json:
      val: map map_11_point
      test: map map_11_point
    model.safetensors:
      tensors: channels.0.bias(4) channels.0.weight(4x20)
  evaluate:
    config.yaml: {}
    metrics.json:
      .: test seconds format_version samples skipped
      test: top1 top5 top1_per_class top5_per_class calibration_error
      seconds: total
      samples: test
      skipped[]: path reason
    predictions.csv:
      columns: path split label predicted score error
    report.html: {}
  extract:
    classes.npy:
      array: text(3)
    config.yaml: {}
    labels.npy:
      array: text(18)
    metrics.json:
      .: format_version dimension samples skipped seconds
      samples: train val test
      skipped[]: path reason
      seconds: total
    paths.npy:
      array: text(18)
    splits.npy:
      array: text(18)
    vectors.npy:
      array: float32(18x256)
    vocabulary/encoders.safetensors:
      .: format_version channels crc32
      channels[]: encoder
      channels[].encoder: descriptor position coder
      channels[].encoder.descriptor: name settings
      channels[].encoder.descriptor.settings: max_pixels min_pixels max_height scales stride
          cell_size window contrast_threshold
      channels[].encoder.coder: name settings
      channels[].encoder.coder.settings: regions power l2 gradients intra
      tensors: channels.0.encoder.coder.gmm.means(2x16) channels.0.encoder.coder.gmm.variances(2x16)
          channels.0.encoder.coder.gmm.weights(2) channels.0.encoder.pca.axes(128x16)
          channels.0.encoder.pca.mean(128)
  fuse:
    config.yaml: {}
    metrics.json:
      .: val test models seconds format_version samples skipped
      val: top1 top5 top1_per_class top5_per_class calibration_error
      test: top1 top5 top1_per_class top5_per_class calibration_error
      models[]: name share
      seconds: total
      samples: val test
    model.safetensors:
      .: format_version classes channels calibration origin crc32
      channels[]: encoder share
      channels[].encoder: descriptor position coder
      channels[].encoder.descriptor: name settings
      channels[].encoder.descriptor.settings: max_pixels min_pixels max_height scales stride
          cell_size window contrast_threshold
      channels[].encoder.coder: name settings
      channels[].encoder.coder.settings: regions power l2 gradients intra
      calibration: slope offset several_labels
      origin: listing draw refit_on
      origin.draw: val_fraction test_fraction seed
      tensors: channels.0.bias(3) channels.0.encoder.coder.gmm.means(2x16)
          channels.0.encoder.coder.gmm.variances(2x16) channels.0.encoder.coder.gmm.weights(2)
          channels.0.encoder.pca.axes(128x16) channels.0.encoder.pca.mean(128)
          channels.0.weight(3x256) channels.1.bias(3) channels.1.encoder.coder.gmm.means(2x18)
          channels.1.encoder.coder.gmm.variances(2x18) channels.1.encoder.coder.gmm.weights(2)
          channels.1.encoder.pca.axes(128x16) channels.1.encoder.pca.mean(128)
          channels.1.encoder.pca.scales(16) channels.1.weight(3x288) channels.2.bias(3)
          channels.2.encoder.coder.gmm.means(2x18) channels.2.encoder.coder.gmm.variances(2x18)
          channels.2.encoder.coder.gmm.weights(2) channels.2.encoder.pca.axes(96x16)
          channels.2.encoder.pca.mean(96) channels.2.encoder.pca.scales(16) channels.2.weight(3x288)
    predictions.csv:
      columns: path split label predicted score error
    report.html: {}
  predict:
    0.png.heat.png: {}
    labels.csv:
      columns: path rank label score probability error
  study_beta:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: features dimension beta top1 top5
      seconds: total
    table.csv:
      columns: features dimension beta top1 top5
    trials.csv:
      columns: features beta top1 top5 seconds samples dimension eta weight_decay schedule passes
  study_classes:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: classes loss top1 deviation repeats
      seconds: total
    table.csv:
      columns: classes loss top1 deviation repeats
    trials.csv:
      columns: classes loss repeat top1 top5 seconds samples dimension eta beta weight_decay
          schedule passes
  study_compression:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: method ratio top1 top5
      seconds: total
    table.csv:
      columns: method ratio top1 top5
    trials.csv:
      columns: method ratio top1 top5 seconds samples dimension eta beta weight_decay schedule
          passes
  study_dimension:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: features dimension loss top1 top5
      seconds: total
    table.csv:
      columns: features dimension loss top1 top5
    trials.csv:
      columns: features loss top1 top5 seconds samples dimension eta beta weight_decay schedule
          passes
  study_gaussians:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: sigma loss top1 deviation repeats
      seconds: total
    table.csv:
      columns: sigma loss top1 deviation repeats
    trials.csv:
      columns: sigma loss repeat top1 top5 seconds samples dimension eta beta weight_decay schedule
          passes
  study_normalisation:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: normalisation channel top1
      seconds: total
    table.csv:
      columns: normalisation channel top1
    trials.csv:
      columns: normalisation channel top1
  study_regularisation:
    config.yaml: {}
    curves.csv:
      columns: regime pass val
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: regime passes top1 top5
      seconds: total
    table.csv:
      columns: regime passes top1 top5
    trials.csv:
      columns: regime top1 top5 seconds samples dimension eta beta weight_decay schedule passes
  study_replacement:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: sampling top1 deviation repeats top5 passes
      seconds: total
    table.csv:
      columns: sampling top1 deviation repeats top5 passes
    trials.csv:
      columns: sampling repeat top1 top5 seconds samples dimension eta beta weight_decay schedule
          passes
  study_samples:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: per_class loss top1 deviation repeats top5
      seconds: total
    significance.csv:
      columns: per_class first second difference wins losses sign_test t_test same_samples
    table.csv:
      columns: per_class loss top1 deviation repeats top5
    trials.csv:
      columns: per_class loss repeat top1 top5 seconds samples dimension eta beta weight_decay
          schedule passes
  study_solvers:
    config.yaml: {}
    figure.png: {}
    metrics.json:
      .: format_version study table seconds
      table[]: per_class solver top1 deviation repeats seconds
      seconds: total
    table.csv:
      columns: per_class solver top1 deviation repeats seconds
    trials.csv:
      columns: per_class solver classes repeat top1 top5 seconds samples dimension eta beta
          weight_decay schedule passes cost val
