package fakebmc

import "slices"

// Vendor is how one maker's BMC answers. The facts are from the BMCs that NVIDIA's libredfish has recorded.
type Vendor struct {
	// System is the id of the host.
	System string
	// Inline lists the types of reset in the action, and ActionInfo in a resource of their own.
	Inline, ActionInfo bool
	// PowerCycle is false where that type is refused.
	PowerCycle bool
	// Baseboard lists a system with no reset ahead of the host.
	Baseboard bool
	// Busy is the message id with which a reset is refused for now.
	Busy string
}

// Vendors has six machines, by name.
var Vendors = map[string]Vendor{
	"DGX H100":   {System: "DGX", ActionInfo: true, Baseboard: true},
	"GB200":      {System: "System_0", ActionInfo: true, PowerCycle: true, Baseboard: true},
	"Supermicro": {System: "1", ActionInfo: true, PowerCycle: true},
	"Dell":       {System: "System.Embedded.1", Inline: true, PowerCycle: true, Busy: "IDRAC.2.8.SYS518"},
	"HPE":        {System: "1", Inline: true, Busy: "iLO.2.15.InvalidOperationForSystemState"},
	"Lenovo":     {System: "1", Inline: true, ActionInfo: true},
}

func (v Vendor) resetTypes() []string {
	types := []string{"On", "ForceOff", "ForceRestart", "GracefulShutdown"}
	if v.PowerCycle {
		types = append(types, "PowerCycle")
	}
	return types
}

const systems = "/redfish/v1/Systems"

type object = map[string]any

func link(path string) object { return object{"@odata.id": path} }

// resources are all that can be read, by path.
func (v Vendor) resources(uuid, power string) map[string]object {
	host, baseboard := systems+"/"+v.System, systems+"/HGX_Baseboard_0"
	reset := object{"target": host + "/Actions/ComputerSystem.Reset"}
	members := []object{link(host)}
	all := map[string]object{
		"/redfish":    {"v1": "/redfish/v1/"},
		"/redfish/v1": {"RedfishVersion": "1.11.0", "Systems": link(systems)},
		host:          {"Id": v.System, "UUID": uuid, "PowerState": power, "Actions": object{"#ComputerSystem.Reset": reset}},
	}
	if v.Inline {
		reset["ResetType@Redfish.AllowableValues"] = v.resetTypes()
	}
	if v.ActionInfo {
		reset["@Redfish.ActionInfo"] = host + "/ResetActionInfo"
		all[host+"/ResetActionInfo"] = object{"Parameters": []object{{"Name": "ResetType", "AllowableValues": v.resetTypes()}}}
	}
	if v.Baseboard {
		members = slices.Insert(members, 0, link(baseboard))
		all[baseboard] = object{"Id": "HGX_Baseboard_0", "UUID": uuid, "PowerState": "On"}
	}
	all[systems] = object{"Name": "Computer System Collection", "Members": members, "Members@odata.count": len(members)}
	return all
}
