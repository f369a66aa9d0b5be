# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [weirgate.yaml]

# Where you pushed the image built from deploy/Dockerfile.
images:
  - { name: weirgate, newName: registry.example.com/weirgate, newTag: 0.1.0 }

configMapGenerator:
  - name: weirgate
    files: [weirgate.toml]
    # The name stays the same, so an edit is reloaded in place and no pod is replaced.
    options: { disableNameSuffixHash: true }

# secrets.env is yours to write, and git ignores it: see secrets.env.example.
# The Secret's name follows its content, so a change rolls the pods, which read it only at start.
secretGenerator:
  - name: weirgate
    envs: [secrets.env]
