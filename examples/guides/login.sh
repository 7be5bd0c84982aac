#!/bin/sh
# Writes .coppice/USER.kubeconfig for a user in users.csv. The file points at the workspace root of the server in .coppice.
set -eu
user=$1
server=$(kubectl --kubeconfig .coppice/admin.kubeconfig --context root config view --minify -o 'jsonpath={.clusters[0].cluster.server}')

cat > ".coppice/$user.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: coppice
contexts: [{name: coppice, context: {cluster: coppice, user: $user}}]
users: [{name: $user, user: {token: $user-token}}]
clusters:
  - name: coppice
    cluster:
      server: $server
      certificate-authority: $PWD/.coppice/ca.crt
END
