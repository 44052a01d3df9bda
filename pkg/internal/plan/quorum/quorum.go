package quorum

// Majority is the quorum of that many voters.
func Majority(voters int) int { return voters/2 + 1 }
