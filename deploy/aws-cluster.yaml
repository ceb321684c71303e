# A head and spot workers on AWS, for Ray's cluster launcher. It has never been deployed. See docs/clusters.md.
# Replace AMI by an Ubuntu 24.04 image of your region, and PROFILE by an instance profile that may use your bucket.
# The head's must also be allowed to start and stop instances, and to pass that role on. From the root of a clone:
#   pip wheel --no-deps --wheel-dir dist .
#   ray up deploy/aws-cluster.yaml
#   ray exec --tmux deploy/aws-cluster.yaml 'rllib experiments && rllib train -f experiments/halfcheetah_aesrl_pbt.yaml --ray-address auto --storage-path s3://BUCKET/results'
cluster_name: rllib-evo
max_workers: 8
provider: {type: aws, region: us-east-1, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs only the command, so it is the one machine that is not spot
    node_config:
      InstanceType: m7a.large
      ImageId: AMI
      IamInstanceProfile: {Name: PROFILE}
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 50}}]
  spot:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c7a.2xlarge
      ImageId: AMI
      IamInstanceProfile: {Name: PROFILE}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

file_mounts: {~/dist: dist, ~/constraints.txt: constraints.txt}
setup_commands:
  - sudo apt-get update && sudo apt-get install -y libosmesa6 python3-venv tmux
  - python3 -m venv ~/venv && echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - ~/venv/bin/pip install --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
  - ~/venv/bin/pip install --constraint ~/constraints.txt ~/dist/rllib_evo-*.whl 'ray[default]'
head_setup_commands: []
