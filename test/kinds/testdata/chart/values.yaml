shelves: 1
audited: false
