# Both images must run as a user other than root. The second only stands in for a database.
image: nginxinc/nginx-unprivileged:stable
databaseImage: nginxinc/nginx-unprivileged:stable
replicas: 1
greeting: hello
password: change-me
# With a host, the chart has an Ingress.
host: ""
