package v1alpha1

// AnnotationMaintenance holds and drains a node while it is present. Its value says who and why.
// Once it is removed, the node is enrolled again.
const AnnotationMaintenance = "gpuward.io/maintenance"
