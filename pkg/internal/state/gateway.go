package state

import (
	"net/netip"
	"time"
)

// Release is a gateway's version and level. The first release reports neither.
type Release struct {
	Version string `json:"version,omitempty"`
	Level   Level  `json:"understands,omitempty"`
}

// Gateway is one that has just probed a member.
type Gateway struct {
	// Host is the one whose bundle it uses. It is empty for a certificate from the root.
	Host    string     `json:"host,omitempty"`
	Address netip.Addr `json:"address"`
	Release Release    `json:"release,omitzero"`
}

// GatewayReplacement is written before a host's kube-apiserver is stopped for a new gateway, so that a rerun can start it again.
type GatewayReplacement struct {
	APIServer Program `json:"apiServer,omitzero"`
	// Manifest is the old gateway's, if that is a static pod.
	Manifest string `json:"manifest,omitempty"`
	// Cordoning means that the replacement has asked for the cordon, and has not yet recorded the answer.
	Cordoning bool `json:"cordoning,omitempty"`
	// CordonedUntil identifies the cordon that the replacement has taken, and so has to give back.
	// It is zero if the host was cordoned by somebody else.
	CordonedUntil time.Time `json:"cordonedUntil,omitzero"`
}
