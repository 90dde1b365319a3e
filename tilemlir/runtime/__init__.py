"""Works out a call's launches, and hands them to a device or a simulator."""
