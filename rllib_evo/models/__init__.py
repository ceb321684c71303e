"""The RLModules and ModelV2s that users meet. RLlib stores them by their paths, so these files cannot move."""
