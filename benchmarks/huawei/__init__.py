"""Our estimates for `dav-2201` beside the times that Huawei measured for its own operators."""
