apiVersion: v2
name: shop
description: An ordinary chart, which knows nothing of Coppice.
version: 0.1.0
