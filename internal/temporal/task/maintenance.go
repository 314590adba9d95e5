package task

// EndMaintenance exchanges the maintenance hold for an enrollment.
const EndMaintenance Verb = "end-maintenance"
