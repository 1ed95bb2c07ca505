apiVersion: v2
name: gemmserve
description: Matrix multiplication over gRPC, with one GPU for each replica and a shared store.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # For the sleep before a pod stops.
