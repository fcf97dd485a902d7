mod canary;
mod chain;
mod offline;
mod random;
mod sim;
mod stories;
