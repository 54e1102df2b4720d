"""Every scorer beside its peers, on one next-item split."""
