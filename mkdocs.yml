site_name: gpcert
site_description: Proofs about control loops learned as Gaussian processes
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - admonition
  - toc:
      permalink: true
nav:
  - Home: index.md
  - Getting started:
      - Tutorial: tutorial.md
      - Which analysis: analyses.md
      - What a certificate means: certificates.md
      - When nothing is proved: troubleshooting.md
  - The model and the loop:
      - The problem file: problem-file.md
      - Logs: logs.md
      - Loggers' exports: exports.md
      - Drafting a problem: drafts.md
      - Controllers: controllers.md
      - Fitting and checking a model: fitting.md
      - Outputs only, and known physics: outputs.md
      - Importing a model: importing.md
  - The analyses:
      - Regions of attraction: stability.md
      - Probabilities of success: reach.md
      - Invariant sets: invariant.md
      - Claims about the rig: fixed-plant.md
      - Testing against a new log: validate.md
      - Distributions over time: propagate.md
      - Sweeping settings: sweep.md
  - Reference:
      - Commands: commands.md
      - Python: python.md
      - Interrupts, full disks and shared folders: faults.md
      - Glossary: glossary.md
      - Limits: limits.md
      - Saved files: saved-files.md
      - Running on a cluster: cluster.md
      - Running on a GPU: gpu.md
      - The papers: papers.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Testing the proofs: soundness.md
  - Proofs:
      - The proof steps: proofs/index.md
      - Enclosing the loop: proofs/enclosures.md
      - The proof of a region: proofs/stability.md
      - Convergence of one fixed plant: proofs/convergence.md
      - Probabilities by tubes: proofs/tubes.md
      - Probabilities on a grid: proofs/grid.md
      - The drift lemma: proofs/contraction.md
      - The stochastic core: proofs/stochastic-core.md
      - The standard deviation over a box: proofs/deviation.md
      - The band around one fixed plant: proofs/band.md
      - The band on an ellipsoid: proofs/series.md
      - Invariant sets: proofs/invariance.md
      - Propagation: proofs/propagation.md
      - Fast prediction and simulation: proofs/prediction.md
