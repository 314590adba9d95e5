package kubelet

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	exitOnSIGTERM = 143
	// exitUnknown is containerd's code for a container that a reboot has ended.
	exitUnknown = 255
)

// running gives the pod the status of one whose containers have all started.
func running(pod *corev1.Pod) *corev1.Pod {
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime, pod.Status.HostIP = corev1.PodRunning, &now, loopback
	pod.Status.InitContainerStatuses = containerStatuses(pod.Spec.InitContainers, terminated(pod, 0))
	pod.Status.ContainerStatuses = containerStatuses(pod.Spec.Containers,
		corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}})
	setConditions(pod, corev1.ConditionTrue, corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady)
	return pod
}

// exited gives the pod the status of one whose containers have all ended with that code.
func exited(pod *corev1.Pod, code int32) *corev1.Pod {
	pod.Status.Phase = corev1.PodSucceeded
	if code != 0 {
		pod.Status.Phase = corev1.PodFailed
	}
	pod.Status.ContainerStatuses = containerStatuses(pod.Spec.Containers, terminated(pod, code))
	setConditions(pod, corev1.ConditionFalse, corev1.ContainersReady, corev1.PodReady)
	return pod
}

// refused gives the pod the status of one whose devices the kubelet cannot give back.
func refused(pod *corev1.Pod) *corev1.Pod {
	pod = exited(pod, exitUnknown)
	pod.Status.Reason, pod.Status.Message = "UnexpectedAdmissionError", "Pod was rejected: no healthy devices present"
	return pod
}

func terminated(pod *corev1.Pod, code int32) corev1.ContainerState {
	state := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Completed", FinishedAt: metav1.Now()}
	if code != 0 {
		state.Reason = "Error"
	}
	if pod.Status.StartTime != nil {
		state.StartedAt = *pod.Status.StartTime
	}
	return corev1.ContainerState{Terminated: state}
}

func containerStatuses(containers []corev1.Container, state corev1.ContainerState) []corev1.ContainerStatus {
	up := state.Running != nil
	var statuses []corev1.ContainerStatus
	for _, c := range containers {
		statuses = append(statuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: up, Started: &up})
	}
	return statuses
}

func setConditions(pod *corev1.Pod, status corev1.ConditionStatus, kinds ...corev1.PodConditionType) {
	for _, kind := range kinds {
		condition := corev1.PodCondition{Type: kind, Status: status, LastTransitionTime: metav1.Now()}
		i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		switch {
		case i < 0:
			pod.Status.Conditions = append(pod.Status.Conditions, condition)
		case pod.Status.Conditions[i].Status != status:
			pod.Status.Conditions[i] = condition
		}
	}
}
