apiVersion: v2
name: coppice-operator
description: Runs Coppice, and keeps objects in its workspaces
type: application
version: 0.1.0
appVersion: latest
