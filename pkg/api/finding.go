package api

// Finding is a problem that "status" lists, or the result of one check by "doctor".
type Finding struct {
	Host     string   `json:"host"`
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Code is empty for a check that passed.
	Code ProblemCode `json:"code,omitempty"`
	// Cause says what was found. Cure says what to do about it, if the check did not pass.
	Cause string `json:"cause"`
	Cure  string `json:"cure,omitempty"`
}

// ProblemCode names a kind of problem, and keeps its spelling in every release. docs/reference/problems.md lists them.
type ProblemCode string

// Severity grades a Finding. Only an error makes "doctor" exit 1.
type Severity string

// The values of Severity.
const (
	SeverityOK      Severity = "ok"
	SeverityWarning Severity = "warning"
	SeverityError   Severity = "error"
)
