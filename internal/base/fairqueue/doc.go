// Package fairqueue decides when each request may run, so that no tenant can crowd out another.
//
// Go's scheduler has no priorities: a request is as slow as the work that is in progress beside it. So the flow controller
// bounds that work, and not the number of requests. It learns what each kind of request costs, and lets a flow run many cheap
// ones at once, but costly ones only on a part of the cores. What the flows let through then competes for the server's seats,
// in Kubernetes' fair queues.
//
// Start with Controller.Enter in controller.go, and follow the Ticket that it returns (ticket.go). meter.go measures the costs.
package fairqueue
