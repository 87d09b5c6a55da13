# Generated from src/api/crd.rs by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: configrollouts.configrollout.io
spec:
  group: configrollout.io
  names:
    kind: ConfigRollout
    plural: configrollouts
    shortNames:
    - cro
    singular: configrollout
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.source.kind
      name: Kind
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.stalePods
      name: Stale-Pods
      type: integer
    - jsonPath: .status.workloadsReady
      name: Workloads
      type: string
    - jsonPath: .status.volumeSync
      name: Volume-Sync
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: integer
    - jsonPath: .status.volumePods
      name: Volume-Pods
      priority: 1
      type: integer
    - jsonPath: .status.policy.mode
      name: Mode
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Shows whether the Pods that use one ConfigMap or Secret run its current values.
          The operator keeps one for each source that it follows.
        properties:
          spec:
            description: "Names the source, and has the two manual controls: suspension and approval."
            properties:
              approvedRevision:
                description: |-
                  Set it to status.revision to allow that revision in manual mode, and to restart Unverified
                  Pods. It does not apply to a later revision.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              source:
                description: The ConfigMap or Secret, in the same namespace. It cannot be changed.
                properties:
                  kind:
                    description: ConfigMap or Secret.
                    enum:
                    - ConfigMap
                    - Secret
                    type: string
                  name:
                    description: The source's name.
                    type: string
                required:
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - message: the source cannot be changed
                  rule: self == oldSelf
              suspend:
                description: Holds every restart and file refresh that would deliver a change of this source.
                type: boolean
            required:
            - source
            type: object
          status:
            default:
              observedGeneration: -1
            description: |-
              The observed state. Lists are truncated, most severe first; totals are exact. No value of the
              source appears here.
            nullable: true
            properties:
              changedKeys:
                description: The first 20 keys that this revision changed, added or removed.
                items:
                  type: string
                type: array
              conditions:
                description: Ready, Reconciling and Stalled.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: The cause, the object and the next step.
                      type: string
                    observedGeneration:
                      description: The metadata.generation that this condition reflects.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The most severe state of any workload.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: |-
                        Ready: every Pod is confirmed current. Reconciling: a delivery is pending or in progress.
                        Stalled: manual action is required.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              downwardApi:
                description: |-
                  The first 10 findings about env vars from the Downward API. They restart nothing and do not
                  block Ready.
                items:
                  properties:
                    container:
                      description: The container's name.
                      type: string
                    message:
                      description: The problem with the env var, and the fix.
                      type: string
                    pod:
                      description: The Pod's name.
                      type: string
                    variable:
                      description: The env var's name.
                      type: string
                  required:
                  - container
                  - message
                  - pod
                  - variable
                  type: object
                type: array
              ledger:
                description: "The operator's persisted state: digests, revisions and restarts in progress. Do not edit it."
                nullable: true
                properties:
                  asOf:
                    description: When the operator encoded this ledger. It includes every change up to then.
                    format: date-time
                    nullable: true
                    type: string
                  data:
                    description: Opaque.
                    format: byte
                    type: string
                  version:
                    description: The format of data.
                    format: uint32
                    minimum: 0.0
                    type: integer
                required:
                - data
                - version
                type: object
              nextWindow:
                description: When a restart that waits for a maintenance window may start.
                format: date-time
                nullable: true
                type: string
              notes:
                description: Limits on what the operator can know or check here.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The metadata.generation that this status reflects.
                format: int64
                nullable: true
                type: integer
              operator:
                description: >-
                  The operator that wrote this status. The kubectl plugin plans with the same
                  flags.
                nullable: true
                properties:
                  flags:
                    description: The flags that affect decisions in this namespace.
                    type: string
                  instance:
                    description: "The process that last wrote the status: its host name and a random suffix."
                    type: string
                  namespace:
                    description: The operator's namespace, which contains the emergency stop.
                    type: string
                required:
                - flags
                - namespace
                type: object
              pods:
                default: 0
                description: >-
                  Started Pods that use the source, except those of Jobs and of unfollowed
                  workloads.
                format: uint32
                minimum: 0.0
                type: integer
              policy:
                description: |-
                  The policy from the flags and the source's annotations. A workload's annotations can add
                  to it.
                nullable: true
                properties:
                  ignoreKeys:
                    description: The first 20 keys that are excluded from the comparison.
                    items:
                      type: string
                    type: array
                  mode:
                    description: auto, manual or observe.
                    type: string
                  pace:
                    description: canary, one-by-one or all-at-once.
                    type: string
                  restartMethod:
                    description: rollout or evict.
                    type: string
                  settle:
                    description: How long the source must be unchanged before anything restarts.
                    type: string
                  soak:
                    description: How long a canary must stay healthy.
                    type: string
                  volumes:
                    description: refresh, wait or restart.
                    type: string
                  window:
                    description: The maintenance window.
                    nullable: true
                    type: string
                required:
                - mode
                - pace
                - restartMethod
                - settle
                - soak
                - volumes
                type: object
              revision:
                default: 0
                description: Counts the changes of the source's data.
                format: uint32
                minimum: 0.0
                type: integer
              sourceResourceVersion:
                description: >-
                  The source's resourceVersion that this status reflects. Empty once the source
                  is deleted.
                type: string
              stalePods:
                default: 0
                description: Pods with a container that would get other values if it started now.
                format: uint32
                minimum: 0.0
                type: integer
              unverifiedPods:
                default: 0
                description: "Pods that may be stale: there is no evidence of which values they read."
                format: uint32
                minimum: 0.0
                type: integer
              volumePods:
                default: 0
                description: Pods whose mounted files follow the source without a restart.
                format: uint32
                minimum: 0.0
                type: integer
              volumeSync:
                description: >-
                  The kubelet's own interval for refreshing mounted files, if any Pod mounts the
                  source.
                nullable: true
                type: string
              workloads:
                description: The first 50 workloads that use the source.
                items:
                  properties:
                    kind:
                      description: The kind of the Pods' top-level owner, or Pod if they have none.
                      type: string
                    message:
                      description: The cause of its state, and the next step.
                      type: string
                    name:
                      description: The workload's name.
                      type: string
                    pods:
                      description: Its started Pods that use the source.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    stalePods:
                      description: Its Pods that run stale values.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    state:
                      description: Its state, such as Current, Restarting or WaitingForCanary.
                      type: string
                    unverifiedPods:
                      description: Its Pods that may be stale.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    uses:
                      description: "How it consumes the source: env, envFrom, subPath, volume, initVolume or named."
                      items:
                        type: string
                      type: array
                  required:
                  - kind
                  - name
                  - pods
                  - stalePods
                  - state
                  - unverifiedPods
                  - uses
                  type: object
                type: array
              workloadsReady:
                description: Workloads that are current, out of all that count for Ready.
                type: string
            type: object
        required:
        - spec
        title: ConfigRollout
        type: object
    served: true
    storage: true
    subresources:
      status: {}
