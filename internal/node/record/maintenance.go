package record

// Maintenance is the hold of a node that people are working on. It goes only in exchange for the gate.
// Its drain evicts from NotBefore on, waits for the pod in Problem (a job, if WaitForJobs), and is over once Evicted.
const Maintenance Kind = "maintenance"
