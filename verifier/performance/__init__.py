"""Why a kernel takes the time that it does, worked out from its lowered code."""
