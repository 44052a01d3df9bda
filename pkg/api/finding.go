package api

// Finding is the result of one check by "doctor".
type Finding struct {
	Host     string   `json:"host"`
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Cause says what was found. Cure says what to do about it, if the check did not pass.
	Cause string `json:"cause"`
	Cure  string `json:"cure,omitempty"`
}

// Severity grades a Finding. Only an error makes "doctor" exit 1.
type Severity string

// The values of Severity.
const (
	SeverityOK      Severity = "ok"
	SeverityWarning Severity = "warning"
	SeverityError   Severity = "error"
)
