package pki

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// refusedCertificates registers on first use, which keeps it out of programs that open no port.
// Only the member's process serves the default registry, so a scrape shows the client and peer ports.
var refusedCertificates = sync.OnceValue(func() *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "etcdpivot_refused_certificates_total", Help: "Handshakes in which a certificate was presented and refused, by port.",
	}, []string{"port"})
})
