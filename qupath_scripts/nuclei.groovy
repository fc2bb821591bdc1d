// Adds every nucleus as a classified detection.
//   QuPath script -i SLIDE nuclei.groovy --args server=HOST:PORT
// For Run > Run for project, give the arguments here. docs/qupath-scripting.md lists them.
def arguments = ['scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('nuclei', this, arguments)
