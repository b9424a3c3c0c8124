format: jb-book
root: index
parts:
  - caption: Foundations
    chapters:
      - file: foundations/shift
      - file: foundations/mmd
      - file: foundations/quiz
  - caption: "DFDG: invariant kernel features"
    chapters:
      - file: dfdg/overview
      - file: dfdg/method
      - file: dfdg/null
      - file: dfdg/covariance
      - file: dfdg/bound
      - file: dfdg/synthetic
      - file: dfdg/images
      - file: dfdg/imbalance
      - file: dfdg/sensitivity
      - file: dfdg/replication
      - file: dfdg/quiz
  - caption: "SET-COVER: sets of labels"
    chapters:
      - file: setcover/overview
      - file: setcover/dimension
      - file: setcover/gaussian
      - file: setcover/synthetic
      - file: setcover/real
      - file: setcover/calibration
      - file: setcover/replication
      - file: setcover/quiz
  - caption: "LAM: consistency on pairs"
    chapters:
      - file: lam/overview
      - file: lam/theorem
      - file: lam/regularizers
      - file: lam/distractors
      - file: lam/replication
      - file: lam/quiz
  - caption: "MESSI: experts for subsets"
    chapters:
      - file: messi/overview
      - file: messi/information
      - file: messi/routing
      - file: messi/growth
      - file: messi/replication
      - file: messi/quiz
  - caption: "SLW: learning from wild data"
    chapters:
      - file: slw/overview
      - file: slw/graph
      - file: slw/loss
      - file: slw/wild
      - file: slw/replication
      - file: slw/quiz
  - caption: Practice
    chapters:
      - file: practice/pacs
      - file: practice/own-data
      - file: practice/own-method
      - file: practice/speed
      - file: practice/quiz
  - caption: Reference
    chapters:
      - file: claims
      - file: papers
        sections:
          - file: papers/dfdg
          - file: papers/setcover
          - file: papers/lam
          - file: papers/messi
          - file: papers/slw
      - file: glossary
      - file: notation
      - file: references
  - caption: Manual
    chapters:
      - file: usage
      - file: compare
      - file: images
      - file: data
      - file: experiments
      - file: sweeps
      - file: paper-scale
      - file: course
      - file: homework
      - file: publishing
  - caption: The library
    chapters:
      - file: api
        sections:
          - file: api/kernel
          - file: api/sets
          - file: api/neural
          - file: api/losses
          - file: api/evaluation
          - file: api/data
          - file: api/ops
          - file: api/theory
      - file: gpu
      - file: benchmarks
      - file: contributing
