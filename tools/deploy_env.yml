# The programs that check deploy/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - prometheus=2.34.0
  - kubernetes-helm=4.2.0
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - etcd=3.4.16
  - docker-compose=5.5.1
